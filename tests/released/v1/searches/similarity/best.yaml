# Trial 2: geobleu 0.17163 on the validation period.
model: similarity
band_hours: 3
neighbours: 2
components: 23
close_distance: 69.9
acceptable_distance: 4960.0
neighbour_records: 10.8
reach_cells: 1.13
anytime_records: 0.407
memory_days: 7.5
time_hours: 2.77
other_type_weight: 0.324
other_weekday_weight: 0.103
