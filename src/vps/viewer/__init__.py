"""Pictures and pages drawn from Episodes."""
