FROM rust:1.100-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin windlass

# A server needs only the binary. The rest is for the chart's agents, whose tasks need a shell or a container runtime.
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates runc \
    && rm -r /var/lib/apt/lists
COPY --from=build /source/target/release/windlass /usr/local/bin/windlass
USER 65532:65532
ENTRYPOINT ["windlass"]
