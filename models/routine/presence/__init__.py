"""`routine` for GPS data: where a person is, whether or not anything is recorded then."""
