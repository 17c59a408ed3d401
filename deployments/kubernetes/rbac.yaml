# What a supervisor needs in the namespace of its pods: kubectl apply -n NAMESPACE -f rbac.yaml
# The ranks' own pods need no access to the API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rankmedic
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rankmedic
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete, deletecollection]
  # For the storage credentials. It can read no Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
  # One Job for each stage owns the pods and the Secret, and takes them with it if the supervisor never returns.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
  # Optional. With it, a volume that cannot be mounted is named at once.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rankmedic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rankmedic}
subjects:
  - {kind: ServiceAccount, name: rankmedic}
