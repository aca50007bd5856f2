"""People at the top: labelling trials, in the browser or by spreadsheet."""
