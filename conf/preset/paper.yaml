# @package _global_
# The sizes in Table 1 of the MF-LSTM paper: 2 layers of 256 units, dropout 0.2, batches of 16, 50 to 100 epochs.
# The paper segments by k-means.
segmenter: kmeans
rounds: 50
lstm:
  hidden: 256
  layers: 2
  dropout: 0.2
train:
  epochs: 2
  batch_size: 16
  optimiser: adamw
  learning_rate: 0.001
  method: fedavg
