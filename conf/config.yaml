# `settings` holds every key and default, from the dataclasses in flwr_cardio/settings/.
defaults:
  - settings
  - preset: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  # Results hold the settings already, so Hydra need not write a copy.
  output_subdir: null
  run:
    dir: .
