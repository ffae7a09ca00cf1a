# From the repository's root: docker build --file deploy/Dockerfile --tag REPOSITORY:0.1.0 .
# Everything is compiled here, since the root file system will be read-only and each start would otherwise compile again.

# The libraries alone, so that a change of Rouse's source neither installs nor pushes them again.
FROM python:3.11 AS libraries
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN mkdir cache watchers controlplane && touch README.md && python -m venv --without-pip /opt/rouse
# A replica never uses the sandbox's installer, rich's highlighters, these extensions of CEL, or the libraries' tests,
# build tools and symbols. Of the Kubernetes client it uses only the runner of a kubeconfig's exec plugins, so the
# generated API goes, with the lines that import it. NumPy is not stripped: that can break the libraries it bundles.
RUN pip --python /opt/rouse/bin/python install --no-cache-dir --no-compile --constraint constraints.txt '.[grpc]' \
    && pip --python /opt/rouse/bin/python uninstall --yes rouse-scheduler py-rattler pygments markdown-it-py mdurl \
    && cd /opt/rouse/lib/python3.11/site-packages \
    && rm -r cel_expr_python/ext/ext_encoders.* cel_expr_python/ext/ext_math.* cel_expr_python/ext/ext_proto.* \
        numpy/distutils numpy/f2py numpy/_core/include kubernetes_asyncio/client/api kubernetes_asyncio/client/models/* \
    && truncate --size 0 kubernetes_asyncio/__init__.py \
    && sed -i -E '/^from kubernetes_asyncio.client.(api|models)[.]/d' kubernetes_asyncio/client/__init__.py \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && find . -type f \( -name '*.pyi' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.[ach]' \) -delete \
    && find . -name '*.so' ! -path './numpy*' -exec strip --strip-unneeded {} + \
    && python -m compileall -q -j 0 --invalidation-mode unchecked-hash .

FROM libraries AS build
COPY README.md ./
COPY cache cache
COPY watchers watchers
COPY controlplane controlplane
RUN pip --python /opt/rouse/bin/python install --no-cache-dir --no-compile --no-deps --root /staged . \
    && python -m compileall -q -j 0 --invalidation-mode unchecked-hash -s /staged -p / /staged/opt/rouse/lib

FROM python:3.11-slim
# The base image ships its standard library uncompiled.
RUN python -m compileall -q -j 0 \
    -x '/(site-packages|test|tests|idlelib|tkinter|turtledemo|lib2to3|distutils|pydoc_data)/' /usr/local/lib/python3.11
COPY --from=libraries /opt/rouse /opt/rouse
COPY --from=build /staged/opt/rouse /opt/rouse
ENV PATH=/opt/rouse/bin:$PATH
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["rouse"]
CMD ["run", "--listen=:8080"]
