apiVersion: v2
name: news
version: 1.0.0
