#!/bin/bash
mkdir -p "$ARCHIVE_DIR"
tar --exclude="*.tmp" -czf "$ARCHIVE_DIR/reports.tar.gz" reports
