# @package _global_
# Sites that miss rounds at random.
hydra:
  sweeper:
    params:
      sites: 4,8,16
      dropout: 0,0.1,0.3,0.5
      seed: 0,1,2
