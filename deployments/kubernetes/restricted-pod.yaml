# A pod template for a namespace with Pod Security "restricted", a quota and the usual policies:
#   rankmedic run pipeline.py --engine kubernetes --image team/crawl:3 --pod-template restricted-pod.yaml
apiVersion: v1
kind: Pod
metadata:
  labels:
    team: data  # whatever labels your policies ask for
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: rank
      command: [python3]  # the image's Python, such as /opt/venv/bin/python
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources:
        requests: {cpu: 500m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
