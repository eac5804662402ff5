"""Where the readers' bytes come from: the local disk, an object store or a web server.

Interface   base (`ByteStore`, `ByteFile`), prefetching, registry (`store_of`)
Local       local
Archives    zipped, unpacking
Remote      transport (requests and retries), remote (objects and ranges), buckets, and s3, gcs, azure and web
"""
