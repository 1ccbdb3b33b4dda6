"""SFT and paired GRPO."""
