# PyTorch's wheels bring their own CUDA libraries. This image has the C compiler and headers that torch.compile needs.
FROM python:3.14

COPY . /opt/source
RUN pip install --no-cache-dir --constraint /opt/source/constraints.txt '/opt/source[tensorboard]'
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 ubuntu
USER ubuntu
RUN mkdir /home/ubuntu/project
WORKDIR /home/ubuntu/project

ENTRYPOINT ["legalturk"]
CMD ["pretrain", "objective=mlm_tfidf20"]
