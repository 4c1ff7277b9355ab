FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --package cubegate

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/cubegate cubegate
COPY --from=build /src/target/dist/cubegate /usr/local/bin/
USER cubegate
ENV CUBEGATE_LISTEN=0.0.0.0:6543 CUBEGATE_HTTP=0.0.0.0:6544 CUBEGATE_DATA_DIR=/var/lib/cubegate/data
EXPOSE 6543 6544
ENTRYPOINT ["cubegate"]
CMD ["serve"]
