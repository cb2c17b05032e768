"""Jobs on a cluster, through the Jobs API."""
