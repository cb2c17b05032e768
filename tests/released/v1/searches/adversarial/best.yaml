# Trial 2: geobleu 0.179235 on the validation period.
model: adversarial
epochs: 4
epoch_examples: 256
width: 16
learning_rate: 8.26e-05
