"""Copying a Redis database, a folder or a bucket to JSON values, and back."""

import base64


def encode(data):
    """Return bytes as text if they are UTF-8, and otherwise as `{"base64": ...}`."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def decode(value):
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"])


def dump_redis(redis):
    """Return every key as `{TYPE: VALUE}`. A key that expires also has `ttl`, in seconds."""
    read = {
        "string": lambda key: encode(redis.get(key)),
        "list": lambda key: [encode(item) for item in redis.lrange(key, 0, -1)],
        "set": lambda key: [encode(member) for member in sorted(redis.smembers(key))],
        "hash": lambda key: {field.decode(): encode(value) for field, value in redis.hgetall(key).items()},
        "zset": lambda key: {
            member.decode(): score for member, score in redis.zrange(key, 0, -1, withscores=True)
        },
    }
    keys = {}
    for key in sorted(redis.keys()):
        kind, ttl = redis.type(key).decode(), redis.ttl(key)
        keys[key.decode()] = {kind: read[kind](key)} | ({"ttl": ttl} if ttl > 0 else {})
    return keys


def load_redis(redis, keys):
    with redis.pipeline() as pipeline:
        for key, entry in keys.items():
            match entry:
                case {"string": value}:
                    pipeline.set(key, decode(value))
                case {"list": items}:
                    pipeline.rpush(key, *map(decode, items))
                case {"set": members}:
                    pipeline.sadd(key, *map(decode, members))
                case {"hash": fields}:
                    pipeline.hset(key, mapping={field: decode(value) for field, value in fields.items()})
                case {"zset": scores}:
                    pipeline.zadd(key, scores)
            if "ttl" in entry:
                pipeline.expire(key, entry["ttl"])
        pipeline.execute()


def dump_folder(folder):
    """Return each file's contents by its relative path. An empty folder has None."""
    return {
        path.relative_to(folder).as_posix(): encode(path.read_bytes()) if path.is_file() else None
        for path in sorted(folder.rglob("*"))
        if path.is_file() or not any(path.iterdir())
    }


def load_folder(folder, files):
    for name, contents in files.items():
        path = folder / name
        if contents is None:
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(decode(contents))


def dump_bucket(bucket, prefix):
    """Return each object's contents by its key below `prefix`."""
    keys = sorted(each["path"] for each in bucket.list(prefix).collect())
    return {key.removeprefix(f"{prefix}/"): encode(bytes(bucket.get(key).bytes())) for key in keys}


def load_bucket(bucket, prefix, files):
    for name, contents in files.items():
        bucket.put(f"{prefix}/{name}", decode(contents))
