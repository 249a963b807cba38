"""What `ChatTokseam` and `TokseamLLM` run on: requests of ids, two backends, and replies."""
