FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin lockstep && cp target/release/lockstep /lockstep

# The same Debian release as above, cut down to its C libraries and CA certificates. It has no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /lockstep /usr/local/bin/lockstep
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 9090 9440
ENTRYPOINT ["/usr/local/bin/lockstep"]
CMD ["run"]
