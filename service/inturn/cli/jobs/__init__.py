"""The commands that submit, show and control jobs."""
