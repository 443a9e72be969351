FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin lockstep && scripts/image-root target/release/lockstep /image

FROM scratch
COPY --from=build /image /
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 9090 9440
ENTRYPOINT ["/usr/local/bin/lockstep"]
CMD ["run"]
