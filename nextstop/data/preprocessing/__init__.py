"""From raw points to records: cleaning, clocks, calendars and gridding."""
