"""The parts of `tune`: what to try, how to score it, what is kept, and where trials run."""
