# Trial 1: hit@1 0.4 on the validation period.
model: markov
trips: 300
backoff: 2.0
