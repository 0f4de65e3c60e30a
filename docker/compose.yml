# docker compose --file docker/compose.yml run --rm worker FullPipeline --dataset vqa2
name: vqaflow

x-image: &image
  image: vqaflow
  pull_policy: never
  init: true
  build:
    context: ..
    dockerfile: docker/Dockerfile

services:
  luigid:
    <<: *image
    command: [luigid, --port, "8082", --state-path, /work/luigid.state]
    ports:
      - 127.0.0.1:8082:8082 # luigid has no login
    volumes:
      - scheduler:/work
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('localhost', 8082))"]
      interval: 2s
      retries: 30

  worker:
    <<: *image
    environment:
      LUIGID_URL: http://luigid:8082
    depends_on:
      luigid:
        condition: service_healthy
    shm_size: 1gb # for NCCL between GPUs; nothing else uses shared memory
    volumes:
      - work:/work
      - cache:/cache
      - ${DATA_DIR:-data}:/data:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  scheduler:
  work:
  cache:
  data:
