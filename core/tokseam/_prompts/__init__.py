"""This package shows where an app's prompts defeat the provider's cache, and what that costs.

It only reads. Each call to a model is compared with the earlier call that it continues. Where the
new prompt does not begin with the old one, the cache cannot serve it, and that is a *break*.

The modules are listed in the order in which a call passes through them. Start with `tracker`.

| Module | Job |
|---|---|
| `watch`, `workers` | Start watching: for `watch_prompts`, and in each process of `tokseam run`. |
| `tap` | Sees requests and replies at the HTTP client, and changes neither. |
| `bodies` | Parses a request, and skips the messages that it has seen before. |
| `prompts`, `replies` | Reduce a request to digests, and a reply to its usage. |
| `tracker` | Takes each call through the steps below. |
| `matching` | Finds the earlier call that a request continues. |
| `breaks` | Says where two prompts differ, or why an unchanged one missed the cache. |
| `providers` | The one table of the providers' rules. |
| `totals`, `report` | Add the calls up, and put the sums into words. |
"""
