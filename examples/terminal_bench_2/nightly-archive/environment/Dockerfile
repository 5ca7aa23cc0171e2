FROM python:3.13-slim-bookworm
WORKDIR /app
ENV ARCHIVE_DIR=/var/archive
RUN mkdir -p reports/2024 && echo one > reports/a.txt && echo two > reports/2024/b.txt \
    && echo scratch > reports/c.tmp
