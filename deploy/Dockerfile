# From the repository's root: docker build --file deploy/Dockerfile --tag REPOSITORY:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY cache cache
COPY watchers watchers
COPY controlplane controlplane
RUN python -m venv --without-pip /opt/rouse
RUN pip --python /opt/rouse/bin/python install --no-cache-dir --no-compile --constraint constraints.txt '.[grpc]'
# Only the sandbox needs it.
RUN pip --python /opt/rouse/bin/python uninstall --yes py-rattler
# Compiled here, since the root file system will be read-only and each start would otherwise compile again.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/rouse/lib

FROM python:3.11-slim
# The base image ships its standard library uncompiled.
RUN python -m compileall -q -j 0 -x '/(site-packages|test|tests|idlelib|tkinter|lib2to3)/' /usr/local/lib/python3.11
COPY --from=build /opt/rouse /opt/rouse
ENV PATH=/opt/rouse/bin:$PATH
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["rouse"]
CMD ["run", "--listen=:8080"]
