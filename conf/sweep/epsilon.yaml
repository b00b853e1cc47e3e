# @package _global_
# The cost of privacy. Add `data.patients=1600` to see a larger cohort recover.
hydra:
  sweeper:
    params:
      dp.epsilon: 1,4,16
      seed: 0,1,2
