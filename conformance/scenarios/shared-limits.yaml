# Replaces limits.yaml for a framework whose turn limit counts the model calls of all agents together.
limits: {call: 3m, model_calls: 11}
