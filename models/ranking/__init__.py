"""Learning to rank lists of candidates, whatever the candidates are."""
