FROM python:3.13-slim-bookworm
WORKDIR /app
COPY median.py .
