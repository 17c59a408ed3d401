# From the repository's top folder:
#   docker build -f deployments/kubernetes/Dockerfile --target ranks -t team/crawl:3 .
#   docker build -f deployments/kubernetes/Dockerfile --target supervisor -t team/supervisor:3 .

# The ranks need only the supervisor's version of Python, and your pipeline's libraries.
# datatrove's filters need regex, which it does not install. The lock holds back the libraries that it fails with.
FROM python:3.11-slim AS ranks
COPY requirements.lock /tmp/
RUN pip install --no-cache-dir -c /tmp/requirements.lock datatrove s3fs orjson regex
USER 1000

# For a Prefect work pool, whose flow runs are the supervisors.
FROM ranks AS supervisor
USER root
COPY . /opt/rankmedic
RUN pip install --no-cache-dir -c /tmp/requirements.lock /opt/rankmedic
WORKDIR /opt/rankmedic
ENV HOME=/tmp
USER 1000
