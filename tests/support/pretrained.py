"""The models that the tests use. Run this file to fetch them ahead of an offline run."""

RESNET = "timm/resnet18.a1_in1k"
DINO = "facebook/dinov2-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP = "google/siglip-base-patch16-224"
FILES = ["*.model", "*.json", "*.txt", "model.safetensors"]

if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    for model in (RESNET, DINO, MINILM, SIGLIP):
        snapshot_download(model, allow_patterns=FILES)
