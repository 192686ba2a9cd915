# The built-in digits with no concept labels. The sweep has to find colour by itself.
data:
  kind: digits
discover: true
source: autoencoder
space:
  layer: [conv2, conv3, code]
search: {trials: 20}
