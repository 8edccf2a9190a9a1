# A KubeRay job on an autoscaling cluster. Set the image (see Dockerfile) and the bucket, and make a secret
# named melmill-store with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION. Then:
#   kubectl apply -f jobs/rayjob.yaml
# With --device cpu, no GPU node is ever started. docs/sizing.md says when GPUs pay.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: melmill
spec:
  entrypoint: >-
    python -m melmill run s3://my-bucket/cuts.jsonl.gz -o s3://my-bucket/fbank
    --device cuda --workers 14:112 --gpu-workers 4:32 --gpu-fraction 0.25 --max-rejects 0.01%
  shutdownAfterJobFinishes: true
  # KubeRay would also retry a job that has published with rejects. Ray itself replaces lost workers, and
  # after a failure the same job, applied again, goes on from the stored shards.
  backoffLimit: 0
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head is left to the driver
      template:
        spec:
          containers:
            - name: head
              image: melmill:latest
              envFrom:  # the driver hands the keys to its workers
                - secretRef:
                    name: melmill-store
              resources:
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 50Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: melmill:latest
                resources:
                  requests: {cpu: "14", memory: 28Gi, ephemeral-storage: 50Gi}  # for shards and Ray's spilling
                  limits: {cpu: "14", memory: 28Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams:
          num-cpus: "0"  # its cores are for the GPU workers, which write the shards
        template:
          spec:
            containers:
              - name: worker
                image: melmill:latest
                resources:
                  requests: {cpu: "4", memory: 24Gi, ephemeral-storage: 50Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
