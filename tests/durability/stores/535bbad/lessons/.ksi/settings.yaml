---
generator: ksi
context_tokens: 200000
memory_tokens: 100
---
