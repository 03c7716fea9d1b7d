"""Steps of SQL around the windows: computing, ranking, joining."""
