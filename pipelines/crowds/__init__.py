"""From forecasts of people to counts that can be shared."""
