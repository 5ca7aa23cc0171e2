#!/bin/bash
chmod 600 /app/notes.txt
