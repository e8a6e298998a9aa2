FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/sqlfleet --shell /usr/sbin/nologin sqlfleet
COPY --from=build /source/target/release/sqlfleet /usr/local/bin/
# As a number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/sqlfleet
VOLUME /var/lib/sqlfleet
EXPOSE 8700
ENTRYPOINT ["sqlfleet"]
CMD ["agent"]
