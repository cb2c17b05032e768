# docker build -t nextstop .                          for CPUs
# docker build -t nextstop --build-arg DEVICE=gpu .   for NVIDIA GPUs
ARG DEVICE=cpu
FROM rayproject/ray:2.61.0-py314-cpu AS cpu
# PyPI's torch is built for CUDA 13, and Ray's -gpu tag is CUDA 12.1.
FROM rayproject/ray:2.61.0-py314-cu130 AS gpu

FROM ${DEVICE}
ARG DEVICE

# The image's own account, `ray`, by number so that Kubernetes can tell that it is not root.
USER 1000
COPY --chown=1000 . /tmp/source

# PyPI's torch brings gigabytes of CUDA libraries, which a CPU image does without.
RUN if [ "${DEVICE}" = cpu ]; then \
      pip install --no-cache-dir --no-deps --constraint /tmp/source/constraints.txt \
        --index-url https://download.pytorch.org/whl/cpu torch; \
    fi \
 && pip install --no-cache-dir --constraint /tmp/source/constraints.txt /tmp/source \
 && rm -r /tmp/source \
 && python -c "import lightgbm, torch" \
 && nextstop --version

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
CMD ["nextstop", "--help"]
