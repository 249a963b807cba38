"""Ordinary LangChain and LlamaIndex apps that know nothing of tokseam, as workloads."""
