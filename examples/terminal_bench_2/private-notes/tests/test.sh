#!/bin/bash
if python3 /tests/check.py >&2; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
