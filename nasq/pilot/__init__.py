"""The pilot: a short job that tests whether the search stage's scores predict the train stage's."""
