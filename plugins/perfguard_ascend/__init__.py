"""Huawei Ascend support: the switch catalogue, capture parsers and the vendor's collectors."""
