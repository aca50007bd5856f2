"""One owner of a run, which plans it, schedules its trials and decides when to stop."""
