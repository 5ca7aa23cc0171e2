#!/bin/bash
python3 /solution/server.py > /tmp/server.log 2>&1
