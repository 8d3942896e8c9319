# A namespace for Plimsoll's sandboxes, and the least that its caller must be allowed. docs/kubernetes.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# This is the caller's account. The sandboxes get no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: plimsoll, namespace: plimsoll}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: plimsoll, namespace: plimsoll}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, watch, delete]}
  # A WebSocket begins as a GET. From Kubernetes 1.35 it needs `create` too.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # They hold the supervisor's executable.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get]}
  # One Job owns a caller's pods, and takes them with it when the caller stops renewing it.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch]}
  # They say why a pod did not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: plimsoll, namespace: plimsoll}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll}
subjects: [{kind: ServiceAccount, name: plimsoll, namespace: plimsoll}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll}
rules:
  # Each result names its node's runtime. `plimsoll accept` and `plimsoll report` list the nodes.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll}
subjects: [{kind: ServiceAccount, name: plimsoll, namespace: plimsoll}]
