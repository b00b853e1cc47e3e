# @package _global_
# How accuracy, time and bytes change with the number of sites.
hydra:
  sweeper:
    params:
      sites: 2,4,8,16,32,64,100
      seed: 0,1,2
