# The toolchains of all six Polyglot languages, in the official harness's versions.
FROM golang:1.21.5-bookworm AS go
FROM gradle:8.7-jdk21 AS java
FROM node:20-bookworm AS node
FROM rust:1-bookworm AS rust

FROM python:3.11-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake g++ make libboost-date-time-dev libtbb-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir pytest

COPY --from=go /usr/local/go /opt/go
COPY --from=java /opt/java/openjdk /opt/jdk
COPY --from=java /opt/gradle /opt/gradle
COPY --from=node /usr/local /opt/node
COPY --from=rust /usr/local/rustup/toolchains /opt/rust-toolchains
RUN ln -s /opt/rust-toolchains/* /opt/rust
ENV PATH=/opt/go/bin:/opt/jdk/bin:/opt/gradle/bin:/opt/node/bin:/opt/rust/bin:$PATH \
    JAVA_HOME=/opt/jdk \
    POLYGLOT_LIBRARIES=/opt/polyglot

ARG LIBRARIES="java javascript rust"
COPY install.sh /opt/install.sh
RUN sh /opt/install.sh $POLYGLOT_LIBRARIES $LIBRARIES
