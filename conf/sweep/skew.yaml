# @package _global_
# Label skew, from none (0) through mild (10) to severe (0.1).
hydra:
  sweeper:
    params:
      sites: 4,8,16
      data.dirichlet_alpha: 0,10,1,0.1
      seed: 0,1,2
