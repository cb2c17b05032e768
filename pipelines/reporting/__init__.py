"""What `report` works out for each kind of input, as the views that `nextstop.reports` draws."""
