FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --locked --release --package lake-cli

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home lake
COPY --from=build /src/target/release/lake /usr/local/bin/lake
USER 10001
# lake is process 1, and so gets SIGTERM itself.
ENTRYPOINT ["lake"]
CMD ["sweep"]
